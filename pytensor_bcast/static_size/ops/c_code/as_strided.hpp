namespace bcast {

// Copy a view out of the base `x`, or if `adjoint`, add the view `x` to a base of zeros. Return
// false if the view reaches outside the base, which has `size` elements.
template <class T>
bool strided(const T* x, npy_intp size, Lengths shape, Lengths strides, npy_intp offset,
             bool adjoint, T* out) {
    const npy_intp *n = shape.begin(), *step = strides.begin(), last = shape.size() - 1;
    if (adjoint) std::fill(out, out + size, T(0));
    if (std::count(shape.begin(), shape.end(), 0)) return true;
    if (offset < 0 || offset >= size) return false;
    npy_intp below = offset, above = size - 1 - offset;
    for (npy_intp axis = 0; axis <= last; ++axis) {
        const npy_intp moves = n[axis] - 1;
        if (moves == 0) continue;
        // Divide the remaining distance, since multiplying the stride could overflow.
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
        const npy_intp length = n[last], stride = step[last], first = run * length;
        if (adjoint)
            for (npy_intp k = 0; k < length; ++k) out[start + k * stride] += x[first + k];
        else
            for (npy_intp k = 0; k < length; ++k) out[first + k] = x[start + k * stride];
    }
    return true;
}

}  // namespace bcast
