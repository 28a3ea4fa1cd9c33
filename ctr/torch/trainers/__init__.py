"""Keep a trainer's steps within a budget.

The `keeper` decides when to plan. `hugging_face` and `lightning` each rebuild their trainer's step around the batch
that it is about to train on, with its logging turned off. `attaching` tells the two apart.
"""
