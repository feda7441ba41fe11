namespace bcast {

template <class T>
void nonzero(const T* x, Lengths shape, npy_intp size, npy_int64* out) {
    const npy_intp n = product(shape.begin(), shape.end()), ndim = shape.size();
    npy_intp found = 0;
    // Store each position, but advance only after a nonzero one. A branch would mispredict.
    for (npy_intp i = 0; i < n && found < size; ++i) {
        out[found * ndim] = i;
        found += x[i] != T(0);
    }
    std::fill(out + found * ndim, out + size * ndim, -1);
    for (npy_int64* row = out; row < out + found * ndim; row += ndim)
        for (npy_intp axis = ndim - 1; axis > 0; --axis) {
            row[axis] = row[0] % shape.begin()[axis];
            row[0] /= shape.begin()[axis];
        }
}

}  // namespace bcast
