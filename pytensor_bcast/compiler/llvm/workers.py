"""The threads that help with large kernels.

A caller offers a *job* to the workers that are idle, and takes chunks of it alongside them. Workers
sleep on Python's locks, which are portable and need no GIL. Each is started when it is first used.
"""

from pytensor_bcast.compiler.llvm.code import Code, Module, Value

#: A large kernel is always split into so many chunks, so results do not depend on the threads.
CHUNKS = 16

#: A job: ``task(arguments, chunk)`` and its arguments, the next chunk, and any failed status.
_TASK, _ARGUMENTS, _NEXT, _STATUS = range(4)
#: A worker: whether a caller has claimed it, its job, and the locks that start and end the job.
_IS_CLAIMED, _JOB, _WAKE, _DONE = range(4)
WORKER_SIZE = 16

#: The functions of Python's C interface that the module calls.
PYTHON_FUNCTIONS = ("allocate_lock", "acquire_lock", "release_lock", "start_new_thread")


def define_run_chunks(module: Module) -> None:
    """Define ``run_chunks(task, arguments, is_large)``, which returns a status.

    The module reads the symbols "workers", which starts as zeros, and "threads".
    """
    code = Code(module)
    task, arguments = code.parameter("pointer"), code.parameter("pointer")
    is_large, job = code.parameter(), code.stack("int64", 4)
    for field, value in enumerate([task, arguments, 0, 0]):
        job.moved(field).store(value)
    wanted = code.select(is_large.differs(0), code.symbol("threads").load() - 1, 0)
    claimed, count = code.stack("pointer", CHUNKS), code.variable(0)
    with code.range(code.number(CHUNKS - 1)) as index, code.when(count.value < wanted):
        worker = code.symbol("workers").moved(index * WORKER_SIZE)
        was_claimed = _atomic(code, "xchg", worker.moved(_IS_CLAIMED))
        # A worker that cannot be started stays claimed, and is not tried again.
        with code.when(was_claimed.equals(0)), code.when(_started(code, worker)):
            worker.moved(_JOB).store(job)
            _release(worker.moved(_WAKE))
            claimed.moved(count.value).store(worker)
            count.value += 1
    code.call_void(module.shared("work", _work), [job])
    with code.range(count.value) as index:
        worker = claimed.moved(index).load("pointer")
        _acquire(worker.moved(_DONE))
        code.emit(f"store atomic i64 0, {worker.moved(_IS_CLAIMED)} release, align 8")
    # Failing chunks overwrite each other's reports, so find the first failure again, alone.
    with code.when(job.moved(_STATUS).load().differs(0)), code.range(code.number(CHUNKS)) as chunk:
        status = code.call(task, [arguments, chunk], "int64")
        with code.when(status.differs(0)):
            code.leave(status)
    code.emit(f"ret {job.moved(_STATUS).load()}")
    module.define(code, "i64", "run_chunks")


def _atomic(code: Code, operation: str, place: Value, x: Value | int = 1) -> Value:
    return code.result("int64", 1, f"atomicrmw {operation} {place}, {code.number(x)} acq_rel")


def _acquire(lock: Value) -> None:
    args = [lock.load("pointer"), lock.code.number(1, "int32")]
    lock.code.call("pytensor_bcast.acquire_lock", args, "int32")


def _release(lock: Value) -> None:
    lock.code.call_void("pytensor_bcast.release_lock", [lock.load("pointer")])


def _started(code: Code, worker: Value) -> Value:
    """Start a worker unless it runs already, and return whether it does now."""
    is_running = code.variable(True)
    with code.when(worker.moved(_WAKE).load().equals(0)):
        for lock in (worker.moved(_WAKE), worker.moved(_DONE)):
            lock.store(new := code.call("pytensor_bcast.allocate_lock", [], "pointer"))
            is_running.value &= new.differs(0)
            with code.when(is_running.value):
                _acquire(lock)
        with code.when(is_running.value):
            serve = code.function(code.module.shared("serve", _serve))
            identifier = code.call("pytensor_bcast.start_new_thread", [serve, worker], "int32")
            is_running.value = identifier.differs(-1)
    return is_running.value


def _serve(code: Code) -> None:
    worker = code.parameter("pointer")
    with code.loop():
        _acquire(worker.moved(_WAKE))
        code.call_void(code.module.shared("work", _work), [worker.moved(_JOB).load("pointer")])
        _release(worker.moved(_DONE))


def _work(code: Code) -> None:
    job = code.parameter("pointer")
    with code.loop() as break_if:
        break_if((chunk := _atomic(code, "add", job.moved(_NEXT))) >= CHUNKS)
        args = [job.moved(_ARGUMENTS).load("pointer"), chunk]
        status = code.call(job.moved(_TASK).load("pointer"), args, "int64")
        _atomic(code, "umax", job.moved(_STATUS), status)
