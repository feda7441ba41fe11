namespace bcast {

template <class T>
void gather(const T* x, const npy_int64* index, npy_intp size, npy_intp n, npy_intp item, T* out) {
    for (npy_intp i = 0; i < size; ++i) {
        const bool valid = 0 <= index[i] && index[i] < n;
        for (npy_intp k = 0; k < item; ++k)
            out[i * item + k] = valid ? x[index[i] * item + k] : T(0);
    }
}

template <class T>
void scatter_add(const T* items, const npy_int64* index, npy_intp size, npy_intp n, npy_intp item,
                 T* out) {
    std::fill(out, out + n * item, T(0));
    for (npy_intp i = 0; i < size; ++i)
        if (0 <= index[i] && index[i] < n)
            for (npy_intp k = 0; k < item; ++k) out[index[i] * item + k] += items[i * item + k];
}

}  // namespace bcast
