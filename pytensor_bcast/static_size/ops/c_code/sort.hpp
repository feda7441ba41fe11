namespace bcast {

// The positions of the elements in sorted order. Ties keep their order, and NaNs come last.
template <class T>
std::vector<npy_intp> sorted_positions(const T* x, npy_intp n, bool descending) {
    std::vector<npy_intp> order(n);
    npy_intp count = 0;
    for (npy_intp i = 0; i < n; ++i)
        if (x[i] == x[i]) order[count++] = i;
    std::stable_sort(order.begin(), order.begin() + count, [=](npy_intp i, npy_intp j) {
        return descending ? x[j] < x[i] : x[i] < x[j];
    });
    for (npy_intp i = 0; i < n; ++i)
        if (x[i] != x[i]) order[count++] = i;
    return order;
}

}  // namespace bcast
