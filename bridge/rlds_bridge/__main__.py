from rlds_bridge.cli import main

raise SystemExit(main())
