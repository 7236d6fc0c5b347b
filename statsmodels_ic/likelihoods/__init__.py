"""Log-likelihoods and their derivatives. Arrays go in, and arrays come out."""
