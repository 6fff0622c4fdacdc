import sys

from gpubuild.launcher import main

sys.exit(main())
