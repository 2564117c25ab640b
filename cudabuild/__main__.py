"""`python -m cudabuild`."""

from cudabuild.cli.main import main

raise SystemExit(main())
