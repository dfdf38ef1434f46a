"""Speed and memory, as ratios within one run. docs/performance.md gives the commands and the figures."""

import os

os.environ["MR_MAGICS_REUSE"] = "false"  # a repeated run must do its work again; `reuse` turns it on itself
