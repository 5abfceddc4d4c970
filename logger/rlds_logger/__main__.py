"""`python -m rlds_logger`, the same as the `rlds-logger` command."""

from rlds_logger.cli import main

raise SystemExit(main())
