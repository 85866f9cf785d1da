// The frames' windows on the object: where they lie, the light that they bring, and their positions' steps.

struct Locating {
    int count;
    const Index* frames;              // (count,)
    const Index* recorded_corners;    // (all frames, 2)
    const float* recorded_shifts_px;  // (all frames, 2)
    const Index* last_corner;         // (2,)
    const float* moves_px;            // (count, 2)
    Index* corners;                   // (count, 2)
    float* shifts_px;                 // (count, 2)
};

// A thread for each frame and axis. physics/windows.py is the reference.
KERNEL locate_windows(const Locating job) {
    const Index entry = thread_in_grid();
    if (entry >= 2 * Index(job.count)) return;
    const int axis = entry % 2;
    const Index recorded = 2 * job.frames[entry / 2] + axis;
    const Index corner = job.recorded_corners[recorded];
    float shift_px = job.recorded_shifts_px[recorded];
    float whole_px = 0;
    if (job.moves_px) {
        shift_px += isnan(job.moves_px[entry]) ? 0 : job.moves_px[entry];
        whole_px = clamped<float>(rintf(shift_px), -corner, job.last_corner[axis] - corner);
    }
    job.corners[entry] = corner + Index(whole_px);
    job.shifts_px[entry] = shift_px - whole_px;
}

struct Lighting {
    int canvas_height;
    int canvas_width;
    const Index* corners;    // (frames, 2)
    const float* intensity;  // (y, x)
    float* light;            // (canvas y, canvas x)
};

KERNEL add_light(const Lighting job) {
    const ShareOfFrame share{};
    const Index top = clamped<Index>(job.corners[2 * share.frame], 0, job.canvas_height - HEIGHT);
    const Index left = clamped<Index>(job.corners[2 * share.frame + 1], 0, job.canvas_width - WIDTH);
    for (int pixel = share.first; pixel < share.end; pixel += THREADS) {
        const Index place = (top + pixel / WIDTH) * job.canvas_width + left + pixel % WIDTH;
        atomicAdd(job.light + place, job.intensity[pixel]);
    }
}

struct PositionStep {
    int count;
    float max_step_px;
    const float* share;       // of the Newton step
    const Index* rows;        // (count,)
    const Index* own_frames;  // (all rows,)
    const float* gradient;    // (all rows, 2)
    const float* compliance;  // (all frames, 2, 2)
    float* moves_px;          // (all frames, 2)
};

// A thread for each frame and axis. `Correction.step_frames_` is the reference.
KERNEL step_positions(const PositionStep job) {
    const Index entry = thread_in_grid();
    if (entry >= 2 * Index(job.count)) return;
    const Index row = job.rows[entry / 2];
    const Index own = 2 * job.own_frames[row] + entry % 2;
    const float* compliance = job.compliance + 2 * own;
    const float newton_px = compliance[0] * job.gradient[2 * row] + compliance[1] * job.gradient[2 * row + 1];
    job.moves_px[own] -= clamped(*job.share * newton_px, -job.max_step_px, job.max_step_px);
}
