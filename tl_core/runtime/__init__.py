"""From a program to a running kernel.

`signature` reads what a program takes, and `rules` turns that into `formula`s that check a call, bind its
symbols and classify it. `variants` builds one binary for each class, through the `cache`, with a `plan` for each
launch. Then `host` evaluates the formulas in Python, or `gpu` has `native` compile them to machine code.
`kernel` is what users hold, and `archive` is the format of cache entries and exported files.
"""
