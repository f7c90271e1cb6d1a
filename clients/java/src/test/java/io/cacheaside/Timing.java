package io.cacheaside;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.function.IntConsumer;
import java.util.stream.DoubleStream;

/**
 * Times calls in short rounds that take turns to go first, so that other load hits them all alike.
 */
final class Timing {
  private static final int SAMPLES_IN_A_ROUND = 20;

  /**
   * What is timed. It is given 0, 1, 2 and so on.
   *
   * @param batch how many calls are timed together, for those that take less than reading the clock
   */
  record Work(int batch, IntConsumer call) {}

  private Timing() {}

  /** The median call of each in nanoseconds, after a warm-up of the same length. */
  static double[] medians(List<Work> all, Duration time) {
    sample(all, time);
    return sample(all, time);
  }

  private static double[] sample(List<Work> all, Duration time) {
    List<DoubleStream.Builder> nanos = all.stream().map(work -> DoubleStream.builder()).toList();
    Deadline end = Deadline.in(time);
    for (int round = 0; !end.passed(); round++) {
      for (int turn = 0; turn < all.size(); turn++) {
        int which = (round + turn) % all.size();
        Work work = all.get(which);
        for (int i = 0; i < SAMPLES_IN_A_ROUND; i++) {
          nanos.get(which).add(time(work, (round * SAMPLES_IN_A_ROUND + i) * work.batch));
        }
      }
    }
    return nanos.stream().mapToDouble(samples -> median(samples.build())).toArray();
  }

  static double time(Work work, int first) {
    long start = System.nanoTime();
    for (int i = first; i < first + work.batch; i++) {
      work.call.accept(i);
    }
    return (System.nanoTime() - start) / (double) work.batch;
  }

  static double median(DoubleStream samples) {
    double[] sorted = samples.sorted().toArray();
    return sorted[sorted.length / 2];
  }
}
