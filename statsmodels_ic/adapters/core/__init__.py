"""What adapters are made of: the protocol, likelihood building blocks, formulas and refits."""
