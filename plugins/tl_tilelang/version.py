"""The release of TileLang that this package stands in for. PyPI takes no version that has a `+` part."""

import os

VERSION = f"{os.environ.get('TL_TILELANG_VERSION', '0.1.17')}+tl.core"
