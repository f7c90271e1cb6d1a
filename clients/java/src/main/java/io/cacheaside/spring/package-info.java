/**
 * Runs Spring's caching annotations on the client, and configures both in Spring Boot. {@code
 * Invocations} follows each annotated call, and gives it a {@code CacheasideCache} of its own.
 */
package io.cacheaside.spring;
