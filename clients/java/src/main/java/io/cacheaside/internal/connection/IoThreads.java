package io.cacheaside.internal.connection;

import java.util.concurrent.ThreadFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.util.Assert;

/**
 * The threads that read our sockets and time them out. They are never the application's, so that a
 * caller which blocks one of its own event loops still gets its reply.
 */
final class IoThreads {
  static final String PREFIX = "cacheaside-link-";

  private IoThreads() {}

  static ThreadFactory named(String name) {
    CustomizableThreadFactory factory = new CustomizableThreadFactory(PREFIX + name + "-");
    factory.setDaemon(true);
    return factory;
  }

  static void refuseToBlock() {
    Assert.state(
        !Thread.currentThread().getName().startsWith(PREFIX),
        "A blocking call on cacheaside's own I/O thread would wait for itself");
  }
}
