"""What adapters are made of.

`base.Adapter` is the protocol, whose criteria and checks are in `reader`.
`regression.RegressionAdapter` fills most of it in from a likelihood. `refit` follows an adapter's
recipe, and `fitting` makes the fits that `compare` is asked for. `estimates`, `rows` and
`prediction` serve averages.
"""
