// From the far field to counts, their comparison with the measured ones, and the gradient by the far field.
// physics/detector.py and physics/noise.py are the reference, and explain the losses.

struct Misfit {
    float loss;
    float slope;  // by the modelled counts
};

// Both vanish where model and counts are zero, which is how pixels are masked.
DEVICE Misfit misfit(int loss, float model, float counts) {
    if (loss == AMPLITUDE) {
        const float amplitude = sqrtf(model + AMPLITUDE_FLOOR_COUNTS);
        const float residual = amplitude - sqrtf(counts + AMPLITUDE_FLOOR_COUNTS);
        return {residual * residual, residual / amplitude};
    }
    if (loss == POISSON) {
        model += POISSON_FLOOR_COUNTS;
        counts += POISSON_FLOOR_COUNTS;
        const float ratio = fminf(counts / model, POISSON_MAX_RATIO + POISSON_CHANCE_COUNTS / counts);
        const float slope = (1 - ratio) / 2;
        return {model * slope + counts * logf(ratio) / 2, slope};
    }
    if (loss == GAUSSIAN) {
        const float residual = model - counts;
        const float variance = counts + GAUSSIAN_FLOOR_COUNTS;
        const float slope = fminf(residual / variance / 2, GAUSSIAN_MAX_SLOPE);
        return {slope * (residual - slope * variance), slope};
    }
    model += DEVIANCE_FLOOR_COUNTS;
    counts += DEVIANCE_FLOOR_COUNTS;
    const float ratio = counts / model;
    return {2 * (model * (1 - ratio) + counts * logf(ratio)), 2 * (1 - ratio)};
}

DEVICE float stored_counts(const Job& job, Index place) {
    switch (job.count_type) {
        case UINT8: return static_cast<const unsigned char*>(job.counts)[place];
        case UINT16: return static_cast<const unsigned short*>(job.counts)[place];
        case INT32: return static_cast<const int*>(job.counts)[place];
        case UINT32: return static_cast<const unsigned*>(job.counts)[place];
        default: return static_cast<const float*>(job.counts)[place];
    }
}

KERNEL compare(const Job job) {
    const ShareOfFrame share{};
    const float flux = job.flux ? expf(job.flux[share.frame]) : 1;
    const float flare = job.flare ? job.flare[share.frame] : 0;
    Complex* modes = job.wave + Index(share.frame) * job.modes * PIXELS;
    float loss = 0;
    float amplitude_error = 0;
    float total_counts = 0;
    float by_flux = 0;
    float seen_counts = 0;
    float by_flare = 0;
    float flare_curvature = 0;

    for (int pixel = share.first; pixel < share.end; pixel += THREADS) {
        const Index place = Index(share.frame) * PIXELS + pixel;
        float intensity = 0;
        for (int mode = 0; mode < job.modes; mode++) intensity += power(modes[Index(mode) * PIXELS + pixel]);
        const float beam = flux * intensity;
        const float unmasked = beam + (job.background ? job.background[pixel] : 0) + flare;
        const float is_recorded = job.is_recorded ? job.is_recorded[place] : 1;
        const float is_good = is_recorded * (job.good ? job.good[pixel] : 1);
        const float model = is_good * unmasked;
        if (job.expected) {
            job.expected[place] = model;
            continue;
        }

        float counts = is_good * stored_counts(job, place);
        if (job.saturation && counts >= job.saturation[pixel]) counts = fmaxf(counts, model);
        const Misfit here = misfit(job.loss, model, counts);
        const float residual = sqrtf(model) - sqrtf(counts);
        loss += here.loss;
        amplitude_error += residual * residual;
        total_counts += counts;
        by_flux += here.slope * beam;
        seen_counts += is_good * beam;
        by_flare += here.slope;
        if (job.by_flare_curvature) flare_curvature += is_good / (unmasked + POISSON_FLOOR_COUNTS) / 2;

        if (job.by_background) atomicAdd(job.by_background + pixel, here.slope);
        if (job.by_background_curvature) {
            atomicAdd(job.by_background_curvature + pixel, is_recorded / (unmasked + POISSON_FLOOR_COUNTS) / 2);
        }
        for (int mode = 0; job.turns_back && mode < job.modes; mode++) {
            Complex& value = modes[Index(mode) * PIXELS + pixel];
            value = 2 * flux * here.slope * value;
        }
    }
    if (job.expected) return;

    add_from_block(job.figures + LOSS, loss);
    add_from_block(job.figures + AMPLITUDE_ERROR, amplitude_error);
    add_from_block(job.figures + COUNTS, total_counts);
    if (thread_in_grid() == 0) job.figures[FRAMES] += job.frames;
    if (job.by_flux) add_from_block(job.by_flux + job.rows[share.frame], by_flux);
    if (job.by_flux_curvature) add_from_block(job.by_flux_curvature + job.rows[share.frame], seen_counts / 2);
    if (job.by_flare) add_from_block(job.by_flare + job.rows[share.frame], by_flare);
    if (job.by_flare_curvature) add_from_block(job.by_flare_curvature + job.rows[share.frame], flare_curvature);
}
