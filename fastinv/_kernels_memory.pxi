# Part of _kernels.pyx: memory for large answers.
#
# The system clears each fresh page, which takes a quarter of the closed form's time on a small network. So the block
# that was dropped last waits for the next call, and meanwhile the system may take its pages back.

from collections import deque
from weakref import finalize


cdef extern from *:
    """
    #include <sys/mman.h>
    static int fastinv_offer_pages(void *first, size_t size) {
    #ifdef MADV_FREE
        return madvise(first, size, MADV_FREE) == 0;
    #else
        return 0;
    #endif
    }
    """
    bint fastinv_offer_pages(void *first, size_t size)

# malloc reuses smaller blocks by itself. Larger ones would mislead whoever watches the size of the process.
cdef size_t least_spare = 1 << 25, most_spare = 1 << 28
cdef size_t huge_page = 1 << 21
cdef object spare_block = deque(maxlen=1)


def keep_spare(cnp.ndarray block not None):
    cdef size_t skip = -<uintptr_t>cnp.PyArray_DATA(block) % huge_page, size = cnp.PyArray_SIZE(block)
    if fastinv_offer_pages(cnp.PyArray_BYTES(block) + skip, (size - skip) // huge_page * huge_page):
        spare_block.append(block)


cdef cnp.ndarray empty_values(size_t count, cnp.dtype dtype):
    cdef size_t size = count * dtype.itemsize
    if not least_spare <= size <= most_spare:
        return np.empty(count, dtype)
    try:
        block = spare_block.pop()
    except IndexError:
        block = None
    if block is None or not size <= <size_t>len(block) <= size + size // 8:
        # The old block goes before the new one comes.
        block = None
        block = np.empty(size, np.uint8)
    # Every view of the values keeps this array alive, as NumPy does not look past a memoryview for their base.
    values = np.frombuffer(memoryview(block), dtype, count)
    finalize(values, keep_spare, block).atexit = False
    return values
