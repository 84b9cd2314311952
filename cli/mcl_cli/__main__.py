"""`python -m mcl_cli`, which is what torchrun starts."""

from mcl_cli import main

if __name__ == "__main__":
    main()
