"""All that a model needs to follow a plan. Nothing here profiles or solves.

stand_ins -> routing -> tape -> log        the forward pass: calls, their saved tensors, their operators
                        tape -> frames     a joint call lets go of its saved tensors, and makes them again
             guard, forecast               more calls become joint when a step needs more than the planned one
"""
