"""Other people's test suites, run under tl-core and under TileLang."""
