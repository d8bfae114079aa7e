"""Acting on the judge's decision: what each head leaves out, and how to train behind that."""
