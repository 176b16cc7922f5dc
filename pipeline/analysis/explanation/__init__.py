"""What a problem's runs show of the solver: where it is stable, and which parameters matter.

`stability` and `evidence` read one campaign, and need no NumPy. `explain` loads the modules that do.
"""
