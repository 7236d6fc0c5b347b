"""Model evidence: closed forms, Laplace's method and importance sampling."""
