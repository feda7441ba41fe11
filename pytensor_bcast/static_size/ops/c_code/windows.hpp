namespace bcast {

template <class T>
void sliding_windows(const T* x, npy_intp count, npy_intp item, npy_intp window, T* out) {
    for (npy_intp i = 0; i < count * item; ++i)
        for (npy_intp k = 0; k < window; ++k) out[i * window + k] = x[i + k * item];
}

template <class T>
void add_windows(const T* windows, npy_intp count, npy_intp item, npy_intp window, T* out) {
    std::fill(out, out + (count + window - 1) * item, T(0));
    for (npy_intp i = 0; i < count * item; ++i)
        for (npy_intp k = 0; k < window; ++k) out[i + k * item] += windows[i * window + k];
}

}  // namespace bcast
