// The FFT of up to 32 values that one thread holds.

// Times exp(SIGN 2 pi i steps / 32), for up to 15 steps. Once the loops are unrolled, `steps` is a constant.
template <int SIGN> DEVICE Complex turned(Complex value, int steps) {
    constexpr float COSINES[] = {1.0f,         0.980785280f, 0.923879533f, 0.831469612f,
                                 0.707106781f, 0.555570233f, 0.382683432f, 0.195090322f};
    const int rest = steps % 8;
    if (steps >= 8) value = float(SIGN) * times_i(value);
    return rest == 0 ? value : value * Complex{COSINES[rest], SIGN * COSINES[8 - rest]};
}

// The textbook's recursion. It unrolls into straight code on registers, where sorting values is free.
template <int SIGN, int LENGTH> DEVICE void fft(Complex (&values)[LENGTH]) {
    if constexpr (LENGTH > 1) {
        constexpr int HALF = LENGTH / 2;
        Complex even[HALF];
        Complex odd[HALF];
        UNROLL for (int k = 0; k < HALF; k++) {
            even[k] = values[2 * k];
            odd[k] = values[2 * k + 1];
        }
        fft<SIGN>(even);
        fft<SIGN>(odd);
        UNROLL for (int k = 0; k < HALF; k++) {
            const Complex term = turned<SIGN>(odd[k], k * 32 / LENGTH);
            values[k] = even[k] + term;
            values[k + HALF] = even[k] - term;
        }
    }
}
