// Helpers for the loop that loop_source.py generates around the kernel of a BatchedOp.
namespace bcast {

typedef std::initializer_list<npy_intp> Lengths;

// Thrown once a Python exception has been set.
struct Raised {};

inline void require(bool condition, const char* message) {
    if (condition) return;
    PyErr_SetString(PyExc_ValueError, message);
    throw Raised();
}

inline npy_intp product(const npy_intp* first, const npy_intp* last) {
    npy_intp result = 1;
    while (first != last) result *= *first++;
    return result;
}

// An input as a C-contiguous array, which is a copy if the input is not one.
template <class T>
struct Input {
    PyArrayObject* array;
    const npy_intp* shape;
    const T* data;

    explicit Input(PyArrayObject* input) : array(PyArray_GETCONTIGUOUS(input)) {
        if (!array) throw Raised();
        shape = PyArray_DIMS(array);
        data = (const T*)PyArray_DATA(array);
    }
    Input(const Input&) = delete;
    ~Input() { Py_DECREF(array); }

    T item() const { return *data; }
};

template <class T>
T* example(T* data, npy_intp index, npy_intp size) { return data + index * size; }

template <class T>
T* allocate(PyArrayObject*& output, int type_number, Lengths shape) {
    Py_XDECREF(output);
    output = (PyArrayObject*)PyArray_EMPTY((int)shape.size(), shape.begin(), type_number, 0);
    if (!output) throw Raised();
    return (T*)PyArray_DATA(output);
}

}  // namespace bcast
