"""What a reversal is: the tree, schemes, ties, the replay, the least memory and bounds."""
