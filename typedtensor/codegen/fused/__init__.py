"""Any number of formulas over one domain, with their row reductions and folds, as one kernel."""
