namespace bcast {

// With `x` cut into blocks of that length, a window is one block's tail and the next one's head.
template <class T, class Combine>
void reduce_windows(const T* x, npy_intp n, npy_intp window, T* out, Combine combine) {
    const npy_intp count = n - window + 1;
    for (npy_intp start = 0; start < count; start += window, x += window, out += window) {
        const npy_intp here = std::min(window, count - start);
        T tail = x[window - 1];
        for (npy_intp k = window - 2; k >= here - 1; --k) tail = combine(tail, x[k]);
        out[here - 1] = tail;
        for (npy_intp k = here - 2; k >= 0; --k) out[k] = tail = combine(tail, x[k]);
        if (here == 1) continue;
        T head = x[window];
        out[1] = combine(out[1], head);
        for (npy_intp k = 2; k < here; ++k) {
            head = combine(head, x[window + k - 1]);
            out[k] = combine(out[k], head);
        }
    }
}

template <class T>
void window_sum(const T* x, npy_intp n, npy_intp window, npy_intp padding, T* out) {
    std::vector<T> padded;
    if (padding) {
        padded.assign(n + 2 * padding, T(0));
        std::copy(x, x + n, padded.begin() + padding);
        x = padded.data();
    }
    reduce_windows(x, n + 2 * padding, window, out, [](T a, T b) { return T(a + b); });
}

template <class T>
void window_max(const T* x, npy_intp n, npy_intp window, T* out) {
    reduce_windows(x, n, window, out, [](T a, T b) { return a > b || a != a ? a : b; });
}

template <class T, class X, class P>
void matched_window_sum(const T* values, const X* x, const P* peaks, Lengths shape, Lengths counts,
                        Lengths window, bool spread, T* out) {
    const npy_intp *n = shape.begin(), *m = counts.begin(), *w = window.begin();
    const npy_intp last = shape.size() - 1, run = m[last];
    const npy_intp rows = product(m, m + last), shifts = product(w, w + last);
    std::fill(out, out + (spread ? product(n, shape.end()) : rows * run), T(0));
    for (npy_intp row = 0; row < rows; ++row)
        for (npy_intp shift = 0; shift < shifts; ++shift) {
            npy_intp start = 0, step = n[last], r = row, s = shift;
            for (npy_intp axis = last - 1; axis >= 0; --axis) {
                start += (r % m[axis] + s % w[axis]) * step;
                r /= m[axis], s /= w[axis], step *= n[axis];
            }
            for (npy_intp k = start; k < start + w[last]; ++k) {
                const T* from = values + (spread ? row * run : k);
                T* to = out + (spread ? k : row * run);
                for (npy_intp j = 0; j < run; ++j)
                    to[j] += T(x[k + j] == peaks[row * run + j]) * from[j];
            }
        }
}

}  // namespace bcast
