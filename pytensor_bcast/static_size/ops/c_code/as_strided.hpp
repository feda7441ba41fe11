namespace bcast {

// Call visit(position in the view, position in the base) for each element of a view, unless it
// reaches outside a base of `size` elements.
template <class Visit>
bool visit_view(npy_intp size, Lengths shape, Lengths strides, npy_intp offset, Visit visit) {
    const npy_intp *n = shape.begin(), *step = strides.begin(), last = shape.size() - 1;
    if (std::count(shape.begin(), shape.end(), 0)) return true;
    if (offset < 0 || offset >= size) return false;
    npy_intp below = offset, above = size - 1 - offset;
    for (npy_intp axis = 0; axis <= last; ++axis) {
        const npy_intp moves = n[axis] - 1;
        if (moves == 0) continue;
        // Divide the room that is left: multiplying the stride could overflow.
        if (step[axis] > above / moves || step[axis] < -(below / moves)) return false;
        if (step[axis] > 0) above -= moves * step[axis];
        else below += moves * step[axis];
    }
    for (npy_intp run = 0, runs = product(n, n + last); run < runs; ++run) {
        npy_intp start = offset, rest = run;
        for (npy_intp axis = last - 1; axis > 0; --axis) {
            start += rest % n[axis] * step[axis];
            rest /= n[axis];
        }
        start += rest * step[0];
        for (npy_intp k = 0; k < n[last]; ++k) visit(run * n[last] + k, start + k * step[last]);
    }
    return true;
}

template <class T>
bool as_strided(const T* base, npy_intp size, Lengths shape, Lengths strides, npy_intp offset,
                T* view) {
    return visit_view(size, shape, strides, offset,
                      [=](npy_intp v, npy_intp b) { view[v] = base[b]; });
}

template <class T>
bool overlap_add(const T* view, npy_intp size, Lengths shape, Lengths strides, npy_intp offset,
                 T* base) {
    std::fill(base, base + size, T(0));
    return visit_view(size, shape, strides, offset,
                      [=](npy_intp v, npy_intp b) { base[b] += view[v]; });
}

}  // namespace bcast
