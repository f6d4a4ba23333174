"""The bounds on the evaluator's work. Past one, a value is unknown: that costs a check, and never draws a report."""

CALL_DEPTH = 48
BLIND_DEPTH = 3  # Of a call none of whose arguments is known.
GUESSES = 12  # Tests of unknown values, one within another, under which a call is still followed.
RECURSION = 12  # Activations of one function, while the tests that end it are decided. Otherwise it gets two.
STEPS = 30_000  # Statements and ops, for each function that is checked, with all that it calls.
IDLE_STEPS = 4_000  # With no op among them. Code in a module that does not import us gets a twentieth.
BRANCH_STEPS = 4  # What a test that may go either way counts as.
IDLE_BRANCH_STEPS = 24  # The same, among idle steps.
TRYOUT_STEPS = 5_000  # To make a model that nothing calls, or to call it. All of a module's get three times as many.
MODULES = 48  # That do not import us, among those whose names one module leads to.
UNROLLED_TURNS = 64  # Of a `range` or a `while`. A longer loop goes to a fixed point.
UNROLLED_STEPS = 400  # As does the rest of such a loop after this many steps, unless it is building a model.
TURNS_IN_A_NEST = 200  # Past these, each loop that is left in a nest in one function gets one turn.
WIDENINGS = 4
ALTERNATIVES = 16  # The values that one variable keeps apart, by the branches that led to them.
LESSONS = 16  # The equations that are kept from branches that have ended.
ITEMS = 1_024  # In a list or a dict.
NESTING = 8  # Of the objects that are joined, or made up from annotations.
TEXT = 4_096  # Characters in a string.
