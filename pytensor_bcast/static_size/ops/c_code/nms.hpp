namespace bcast {

template <class B>
double intersection_over_union(const B* first, const B* second) {
    double a[4], b[4];
    std::copy(first, first + 4, a);
    std::copy(second, second + 4, b);
    // Written so that a NaN in either box fails the test.
    if (!(a[0] < a[2] && a[1] < a[3] && b[0] < b[2] && b[1] < b[3])) return 0;
    const double width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
    const double height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
    if (!(width > 0 && height > 0)) return 0;
    const double shared = width * height;
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

template <class B, class T>
void nms(const B* boxes, const T* scores, double threshold, npy_intp n, npy_intp size,
         npy_int64* out) {
    npy_intp kept = 0;
    for (npy_intp i : sorted_positions(scores, n, true)) {
        if (kept == size || scores[i] != scores[i]) break;
        const bool suppressed = std::any_of(out, out + kept, [=](npy_int64 j) {
            return intersection_over_union(boxes + 4 * j, boxes + 4 * i) > threshold;
        });
        if (!suppressed) out[kept++] = i;
    }
    std::fill(out + kept, out + size, -1);
}

}  // namespace bcast
