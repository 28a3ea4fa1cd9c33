from fitting.cli import main

raise SystemExit(main())
