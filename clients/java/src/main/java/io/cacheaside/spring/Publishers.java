package io.cacheaside.spring;

import io.cacheaside.internal.view.ReactiveViews;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Ties an invocation to the subscription of the Mono, Flux or the like that it returned. */
final class Publishers {
  private Publishers() {}

  static boolean adapts(Object result) {
    return result != null && adapterOf(result) != null;
  }

  static Object around(Object result, Invocation invocation) {
    ReactiveAdapter adapter = adapterOf(result);
    Mono<Object> end = Mono.fromFuture(invocation::end, true).cast(Object.class);
    Flux<Object> whole =
        ReactiveViews.current()
            .transformDeferredContextual(
                (views, context) ->
                    views.doOnNext(
                        found ->
                            invocation.subscribe(
                                found, context.getOrDefault(Invocation.class, null))))
            .thenMany(
                Flux.from(adapter.<Object>toPublisher(result))
                    .contextWrite(context -> context.put(Invocation.class, invocation)))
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

  private static ReactiveAdapter adapterOf(Object result) {
    return ReactiveAdapterRegistry.getSharedInstance().getAdapter(result.getClass());
  }
}
