"""The native interface of a compiled function. Every field is a 64-bit word.

``status = run(workspace, literals, inputs, call)``

- `workspace`: the fields below, then a pointer and a capacity in bytes for each slot.
- `literals`: the numbers and addresses that are not written into the code.
- `inputs`: for each, the addresses of its data, its shape and its strides in bytes. For an object,
  the first is the object.
- `call`: the fields below, which belong to the caller.

A status of 0 is success, and any other is a position in the function's list of failures.
"""

from pytensor_bcast.compiler.ir.statements import MAX_NUMBERS

#: A workspace: whether a call is using it, how many calls have, and
#: ``reserve(slot, bytes)``, which returns the slot's memory, or null if there is not enough.
IS_BUSY, CALLS, RESERVE, SLOTS = range(4)

#: A call: ``new_output(call, position, shape)``, which returns memory for a row-major output, or
#: null if it cannot. For an object, it gets the object in place of the shape. Then come the words
#: that the caller keeps for that function, and the numbers that a failure reports.
NEW_OUTPUT, CALLERS_OWN, NUMBERS = 0, 1, 5
CALL_SIZE = NUMBERS + MAX_NUMBERS

#: The statuses that every function has.
MISFIT_STATUS, NO_MEMORY_STATUS, FOREIGN_STATUS = 1, 2, 3
