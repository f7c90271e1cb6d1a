package differential;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import java.lang.reflect.Method;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.ArgumentsProvider;
import org.junit.jupiter.params.provider.ArgumentsSource;

/**
 * Runs a case on both sides. It takes an {@link App}. If it takes a boolean too, it runs with and
 * without {@code sync = true}.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@ParameterizedTest(name = "{arguments}")
@ArgumentsSource(OnBoth.Apps.class)
@ExtendWith(OnBoth.Pause.class)
@interface OnBoth {
  Setup value() default Setup.DEFAULT;

  /** Provides the arguments. */
  class Apps implements ArgumentsProvider {
    @Override
    public Stream<Arguments> provideArguments(ExtensionContext context) {
      Method test = context.getRequiredTestMethod();
      Setup setup = test.getAnnotation(OnBoth.class).value();
      return Stream.of(Side.values())
          .filter(Side::isSelected)
          .map(side -> App.of(side, setup))
          .flatMap(
              app ->
                  test.getParameterCount() == 1
                      ? Stream.of(Arguments.of(app))
                      : Stream.of(
                          Arguments.of(app, Named.of("sync", true)),
                          Arguments.of(app, Named.of("plain", false))));
    }
  }

  /**
   * A load in a transaction is not stored if its cache was cleared at about the time that it began.
   * This keeps one case's clear from adding to the next one's count of loads.
   */
  class Pause implements AfterEachCallback {
    @Override
    public void afterEach(ExtensionContext context) throws InterruptedException {
      Thread.sleep(20);
    }
  }
}
