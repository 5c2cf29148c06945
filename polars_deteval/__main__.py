"""`python -m polars_deteval` is the `deteval` command."""

import sys

from polars_deteval.cli import main

sys.exit(main())
