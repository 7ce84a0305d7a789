"""A fork never harms the parent. The child works, or raises, and never hangs."""

import pytest

from ..helpers import run_script

pytestmark = pytest.mark.slow


def test_forked_children_and_dataset_workers(backend):
    source = """
        import multiprocessing, mindspore.multiprocessing
        import mindspore as ms, numpy as np, ms_ops

        def total(value):
            x = ms.Tensor(np.full((64, 8000), value, np.float32))
            return ms_ops.unfold(x, 1, 16, 8).asnumpy().mean()

        class Source:
            def __len__(self):
                return 4
            def __getitem__(self, number):
                return (np.float32(total(number)),)

        assert total(1) == 1
        for make_pool in (multiprocessing.get_context("fork").Pool, mindspore.multiprocessing.Pool):
            with make_pool(2) as pool:
                assert pool.map(total, [2, 3]) == [2, 3]
        rows = ms.dataset.GeneratorDataset(Source(), ["x"], num_parallel_workers=2, shuffle=False)
        assert [row[0].item() for row in rows.create_tuple_iterator(num_epochs=1)] == [0, 1, 2, 3]
    """
    run_script(source, env={"MS_OPS_BACKEND": backend}, timeout=45)


PRELUDE = """
    import os, signal, subprocess, threading, time
    import mindspore as ms, numpy as np, ms_ops
    x = ms.Tensor([1.0, -1.0])
    ms_ops.relu(x).asnumpy()

    def child_outcome():
        pid = os.fork()
        if pid == 0:
            signal.alarm(20)
            try:
                os._exit(0 if ms_ops.relu(x).tolist() == [1, 0] else 1)
            except RuntimeError as error:
                os._exit(2 if "spawn" in str(error) else 3)
        return {0: "works", 2: "refuses"}[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]

    def in_threads(*targets):
        threads = [threading.Thread(target=target) for target in targets]
        [thread.start() for thread in threads]
        return threads
"""


def test_forks_among_threads():
    source = """
    def launch():
        for _ in range(15):
            subprocess.run(["true"], preexec_fn=os.setsid, check=True)
    [thread.join() for thread in in_threads(launch, launch, launch)]

    stop = threading.Event()
    def idle():
        while not stop.is_set():
            time.sleep(0.01)
    def compute(operator):
        while not stop.is_set():
            operator(x).asnumpy()
    in_threads(idle, stop.wait)
    assert child_outcome() == "works"
    for operator in (ms_ops.relu, ms.ops.relu):
        stop.clear()
        (thread,) = in_threads(lambda: compute(operator))
        assert {child_outcome() for _ in range(10)} == {"refuses"}
        stop.set()
        thread.join()
    assert child_outcome() == "works"
    """
    run_script(PRELUDE + source, timeout=45)


def test_an_unread_error_outlives_a_fork():
    source = """
    # Only a shape that has come up often is launched without waiting.
    for index in [0] * 100 + [999]:
        y = ms_ops.gather_point(ms.ops.ones((1, 4, 3)), ms.Tensor([[index]]))
    assert child_outcome() == "works"
    try:
        y.asnumpy()
    except RuntimeError as error:
        print(error)
    assert ms_ops.relu(x).tolist() == [1, 0]
    """
    assert "but got 999" in run_script(PRELUDE + source, timeout=45).stdout
