package io.cacheaside;

import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;

/** Prints, for each driver, the time of a hit against a plain GET through Spring's template. */
final class Bench {
  private static final int KEYS = 1000;

  private static final Duration MEASURE = Duration.ofSeconds(5);
  private static final String VALUE = "x".repeat(200);

  private Bench() {}

  public static void main(String[] args) {
    run("Java, Spring on Lettuce", Setup.LETTUCE);
    run("Java, Spring on Jedis", Setup.JEDIS);
    System.exit(0);
  }

  private static void run(String name, Setup setup) {
    var template = new StringRedisTemplate(setup.factory()).opsForValue();
    try (Cacheaside cache = Cacheaside.builder(setup.factory()).timeout(Setup.PATIENT).build()) {
      Region<String> texts = cache.region(RedisSerializer.string());
      String[] plainKeys = keys("plain:");
      String[] cachedKeys = keys("cache:");
      for (int i = 0; i < KEYS; i++) {
        template.set(plainKeys[i], VALUE);
        texts.get(cachedKeys[i], () -> VALUE);
      }
      double[] nanos =
          Timing.medians(
              List.of(
                  checked(i -> template.get(plainKeys[i])),
                  checked(i -> texts.get(cachedKeys[i], Gate::never))),
              MEASURE);
      System.out.printf(
          Locale.ROOT,
          "| %s | %.1f | %.1f | %.2f |%n",
          name,
          nanos[0] / 1000,
          nanos[1] / 1000,
          nanos[1] / nanos[0]);
    }
  }

  private static String[] keys(String prefix) {
    return IntStream.range(0, KEYS).mapToObj(i -> prefix + i).toArray(String[]::new);
  }

  private static Timing.Work checked(IntFunction<String> read) {
    return new Timing.Work(1, i -> Assert.state(VALUE.equals(read.apply(i % KEYS)), "wrong value"));
  }
}
