from rlds_logger.cli import main

raise SystemExit(main())
