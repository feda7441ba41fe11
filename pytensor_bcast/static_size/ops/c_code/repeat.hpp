namespace bcast {

inline bool repeat_index(const npy_int64* repeats, npy_intp count, npy_intp n, npy_intp size,
                         npy_int64* out) {
    for (npy_intp i = 0; i < count; ++i)
        if (repeats[i] < 0) return false;
    npy_intp filled = 0;
    for (npy_intp i = 0; i < n && filled < size; ++i)
        for (npy_int64 k = repeats[count == 1 ? 0 : i]; k > 0 && filled < size; --k)
            out[filled++] = i;
    std::fill(out + filled, out + size, n - 1);
    return true;
}

}  // namespace bcast
