"""`python -m rankdoctor`."""

from rankdoctor.cli import main

main()
