// The arrays of a StretchedElemwise, as its loop sees them. The loop works on short contiguous
// pieces of one axis, whatever the real strides are, so that the compiler can vectorise it.
namespace bcast {

const npy_intp PIECE = 256;

// Makes `out` a contiguous array of the given shape. Storage from an earlier call is reused.
inline bool allocate(PyArrayObject*& out, int ndim, npy_intp* dims, int type, bool zeros) {
    if (!out || !PyArray_ISCARRAY(out) || PyArray_TYPE(out) != type ||
        !PyArray_CompareLists(PyArray_DIMS(out), dims, ndim)) {
        Py_XSETREF(out, (PyArrayObject*)PyArray_EMPTY(ndim, dims, type, 0));
        if (!out) return false;
    }
    if (zeros) memset(PyArray_DATA(out), 0, PyArray_NBYTES(out));
    return true;
}

// Steps through every axis but `inner`, like an odometer. Returns false after the last row.
inline bool next_row(npy_intp* index, const npy_intp* n, int ndim, int inner) {
    for (int axis = ndim - 1; axis >= 0; --axis) {
        if (axis == inner) continue;
        if (++index[axis] < n[axis]) return true;
        index[axis] = 0;
    }
    return false;
}

template <typename T, int NDIM>
struct Lane {
    char* data;
    npy_intp strides[NDIM], step;
    T buffer[PIECE];
    // The element with whose copies the buffer is filled, if any.
    const char* repeated;

    Lane(PyArrayObject* array, int inner) : data(PyArray_BYTES(array)), repeated(NULL) {
        for (int axis = 0; axis < NDIM; ++axis)
            strides[axis] = PyArray_DIM(array, axis) == 1 ? 0 : PyArray_STRIDE(array, axis);
        step = strides[inner];
    }

    char* at(const npy_intp* index) const {
        char* start = data;
        for (int axis = 0; axis < NDIM; ++axis) start += index[axis] * strides[axis];
        return start;
    }

    // No piece of a row is longer than its first, so a filled buffer serves the rest.
    const T* read(const npy_intp* index, npy_intp count) {
        const char* start = at(index);
        if (step == sizeof(T)) return (const T*)start;
        if (step != 0) {
            for (npy_intp j = 0; j < count; ++j) buffer[j] = *(const T*)(start + j * step);
        } else if (start != repeated) {
            const T value = *(const T*)start;
            for (npy_intp j = 0; j < count; ++j) buffer[j] = value;
            repeated = start;
        }
        return buffer;
    }

    // Where the loop is to put values for `write`.
    T* place(const npy_intp* index) { return step == sizeof(T) ? (T*)at(index) : buffer; }

    void write(const npy_intp* index, npy_intp count) {
        if (step == sizeof(T)) return;
        char* start = at(index);
        for (npy_intp j = 0; j < count; ++j) *(T*)(start + j * step) = buffer[j];
    }

    // Adds the buffer to an array of doubles.
    void add(const npy_intp* index, npy_intp count) {
        double* totals = (double*)at(index);
        if (step == sizeof(double)) {
            for (npy_intp j = 0; j < count; ++j) totals[j] += buffer[j];
        } else if (step != 0) {
            for (npy_intp j = 0; j < count; ++j) totals[j * (step / sizeof(double))] += buffer[j];
        } else {
            double parts[4] = {0, 0, 0, 0};
            npy_intp j = 0;
            for (; j + 4 <= count; j += 4)
                for (int k = 0; k < 4; ++k) parts[k] += buffer[j + k];
            for (; j < count; ++j) parts[0] += buffer[j];
            *totals += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
    }
};

}  // namespace bcast
