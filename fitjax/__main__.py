import sys

from fitjax.cli import main

sys.exit(main())
