package io.cacheaside.spring;

import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.view.ReactiveViews;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscriber;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.context.Context;

/** Ties an invocation to the subscription of the Mono, Flux or the like that it returned. */
final class Publishers {
  private Publishers() {}

  static boolean adapts(Object result) {
    return result != null && adapterOf(result) != null;
  }

  static Object around(Object result, Invocation invocation) {
    ReactiveAdapter adapter = adapterOf(result);
    Mono<Object> end = Mono.fromFuture(invocation::end, true).cast(Object.class);
    Publisher<Object> method = adapter.toPublisher(result);
    Publisher<Object> work = subscriber -> subscribe(method, subscriber, invocation);
    Flux<Object> whole =
        ReactiveViews.current()
            .transformDeferredContextual(
                (views, context) ->
                    views.doOnNext(
                        found ->
                            invocation.subscribe(
                                found,
                                context.getOrDefault(Invocation.class, null),
                                context.hasKey(Loading.class))))
            .thenMany(
                Flux.from(work).contextWrite(context -> context.put(Invocation.class, invocation)))
            .onErrorResume(
                error ->
                    Mono.fromFuture(invocation::fail, true)
                        .onErrorComplete()
                        .then(Mono.error(Refusal.unwrap(error))))
            .concatWith(end)
            .doOnCancel(
                () -> {
                  invocation.gaveUp.complete(null);
                  invocation.fail();
                });
    // A Mono's value waits for the end, as its subscriber may read the key next.
    return adapter.fromPublisher(adapter.isMultiValue() ? whole : whole.singleOrEmpty());
  }

  /**
   * Marks what a method's body has returned, so that the reads in it use no copy. With {@code
   * sync}, Spring subscribes to it without its caller's context.
   */
  static Object asLoader(Object result) {
    ReactiveAdapter adapter = adapterOf(result);
    Publisher<Object> body = adapter.toPublisher(result);
    Context mark = Context.of(Loading.class, true);
    return adapter.fromPublisher(
        adapter.isMultiValue()
            ? Flux.from(body).contextWrite(mark)
            : Mono.from(body).contextWrite(mark));
  }

  /**
   * The read begins last. If it missed before Spring had subscribed, the method would run from that
   * subscription, and not from the read's own step, which marks its thread as loading.
   */
  private static void subscribe(
      Publisher<Object> method, Subscriber<Object> subscriber, Invocation invocation) {
    Runnable leave = invocation.puts ? Loading.enter() : () -> {};
    try {
      method.subscribe(subscriber);
    } finally {
      leave.run();
      invocation.started.complete(null);
    }
  }

  private static ReactiveAdapter adapterOf(Object result) {
    return ReactiveAdapterRegistry.getSharedInstance().getAdapter(result.getClass());
  }
}
