import sys

from leaklint.cli.main import main

sys.exit(main())
