// What every BatchedOp needs around its kernel: examples in C order, broadcasting, allocation.
namespace bcast {

typedef std::initializer_list<npy_intp> Lengths;

// Thrown once a Python exception has been set.
struct Raised {};

inline void require(bool condition, const char* message) {
    if (condition) return;
    PyErr_SetString(PyExc_ValueError, message);
    throw Raised();
}

inline npy_intp length(PyArrayObject* scalar) { return *(npy_int64*)PyArray_DATA(scalar); }

inline npy_intp product(const npy_intp* first, const npy_intp* last) {
    npy_intp result = 1;
    while (first != last) result *= *first++;
    return result;
}

struct Operand {
    PyArrayObject* array;
    int batch_ndim;
    const npy_intp* core;
    // For each example of the whole batch, the element at which this operand's data start.
    std::vector<npy_intp> starts;

    Operand(PyArrayObject* input, int core_ndim) : array(PyArray_GETCONTIGUOUS(input)) {
        if (!array) throw Raised();
        batch_ndim = PyArray_NDIM(array) - core_ndim;
        core = PyArray_DIMS(array) + batch_ndim;
    }
    Operand(const Operand&) = delete;
    ~Operand() { Py_DECREF(array); }

    // Batch axes are counted from the right, as they are aligned for broadcasting.
    npy_intp batch_length(int back) const { return back < batch_ndim ? core[-1 - back] : 1; }

    template <class T>
    const T* example(npy_intp b) const {
        return (const T*)PyArray_DATA(array) + starts[b];
    }
};

struct Batch {
    npy_intp shape[2 * NPY_MAXDIMS];
    int ndim = 0;
    npy_intp count = 1;

    Batch(std::initializer_list<Operand*> operands, const char* mismatch) {
        for (Operand* x : operands) ndim = std::max(ndim, x->batch_ndim);
        for (int back = 0; back < ndim; ++back) {
            npy_intp n = 1;
            for (Operand* x : operands) {
                npy_intp own = x->batch_length(back);
                require(own == n || own == 1 || n == 1, mismatch);
                if (own != 1) n = own;
            }
            shape[ndim - 1 - back] = n;
        }
        count = PyArray_OverflowMultiplyList(shape, ndim);
        if (count < 0) throw std::bad_alloc();
        if (count > 0)
            for (Operand* x : operands) locate_examples(*x);
    }

    void locate_examples(Operand& x) const {
        x.starts.assign(count, 0);
        npy_intp step = product(x.core, PyArray_DIMS(x.array) + PyArray_NDIM(x.array));
        npy_intp known = 1;
        for (int back = 0; back < ndim; ++back) {
            npy_intp n = shape[ndim - 1 - back], own = x.batch_length(back);
            for (npy_intp i = 1; i < n; ++i)
                for (npy_intp j = 0; j < known; ++j)
                    x.starts[i * known + j] = x.starts[j] + (own == 1 ? 0 : i * step);
            known *= n;
            step *= own;
        }
    }

    template <class T>
    T* allocate(PyArrayObject*& output, int typenum, Lengths core) {
        std::copy(core.begin(), core.end(), shape + ndim);
        Py_XDECREF(output);
        output = (PyArrayObject*)PyArray_EMPTY(ndim + (int)core.size(), shape, typenum, 0);
        if (!output) throw Raised();
        return (T*)PyArray_DATA(output);
    }
};

}  // namespace bcast
