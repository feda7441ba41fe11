namespace bcast {

template <class T>
void unique(const T* x, npy_intp n, npy_intp size, npy_int64* index, npy_int64* inverse,
            npy_int64* counts) {
    const std::vector<npy_intp> order = sorted_positions(x, n, false);
    std::fill(index, index + size, n ? order[0] : 0);
    std::fill(counts, counts + size, 0);
    npy_intp rank = 0, first = n ? order[0] : 0;
    for (npy_intp i : order) {
        if (x[i] != x[first] && x[first] == x[first]) {
            ++rank;
            first = i;
        }
        inverse[i] = rank;
        if (rank < size) {
            index[rank] = first;
            ++counts[rank];
        }
    }
}

}  // namespace bcast
