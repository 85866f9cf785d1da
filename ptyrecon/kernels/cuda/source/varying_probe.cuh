// Each frame's own main mode. `VaryProbe` in model/corrections/varying_probe.py is the reference, and says
// why a change of phase follows the circle.

// At one pixel of one frame: varied = change + main * (turn - i phase).
struct Variation {
    Complex main;
    Complex change = {0, 0};
    float floored_power;
    float phase_rad;
    Complex turn;

    DEVICE Variation(const Job& job, int frame, int pixel) : main(job.probe[pixel]) {
        for (int basis = 0; basis < job.basis_probes; basis++) {
            const float weight = job.probe_weights[Index(frame) * job.basis_probes + basis];
            change = change + weight * job.probe_basis[Index(basis) * PIXELS + pixel];
        }
        floored_power = power(main) + job.pupil_floor;
        phase_rad = dot(change, times_i(main)) / floored_power;
        const Complex root = {4, phase_rad};
        const Complex half_turn = 1 / power(root) * (root * root);
        turn = half_turn * half_turn;
    }

    DEVICE Complex on_main() const { return turn - Complex{0, phase_rad}; }
};

KERNEL vary_probe(const Job job) {
    const ShareOfFrame share{};
    for (int pixel = share.first; pixel < share.end; pixel += THREADS) {
        const Variation at(job, share.frame, pixel);
        job.varied[Index(share.frame) * PIXELS + pixel] = at.change + at.main * at.on_main();
    }
}

KERNEL vary_probe_back(const Job job) {
    const ShareOfFrame share{};
    Complex* gradients = job.by_varied + Index(share.frame) * PIXELS;
    for (int pixel = share.first; pixel < share.end; pixel += THREADS) {
        const Variation at(job, share.frame, pixel);
        const Complex by_varied = gradients[pixel];
        const Complex turn_rate = 16 / (16 + at.phase_rad * at.phase_rad) * at.turn;
        const float by_turning = by_phase(by_varied, at.main * (turn_rate - Complex{1, 0})) / at.floored_power;
        gradients[pixel] = by_varied + by_turning * times_i(at.main);  // now that by the change
        if (job.by_probe) {
            const Complex through_phase = by_turning * (times_i(at.change) + 2 * at.phase_rad * at.main);
            add_atomically(job.by_probe + pixel, by_varied * conjugate(at.on_main()) - through_phase);
        }
    }
    for (int basis = 0; basis < job.basis_probes; basis++) {
        const float weight = job.probe_weights[Index(share.frame) * job.basis_probes + basis];
        float by_weight = 0;
        for (int pixel = share.first; pixel < share.end; pixel += THREADS) {
            const Index in_basis = Index(basis) * PIXELS + pixel;
            by_weight += dot(gradients[pixel], job.probe_basis[in_basis]);
            if (job.by_probe_basis) add_atomically(job.by_probe_basis + in_basis, weight * gradients[pixel]);
        }
        if (job.by_probe_weights) {
            add_from_warp(job.by_probe_weights + job.rows[share.frame] * job.basis_probes + basis, by_weight);
        }
    }
}
