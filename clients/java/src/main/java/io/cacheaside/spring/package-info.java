/**
 * Runs Spring's caching annotations on the client, and configures both in Spring Boot. It uses only
 * the client's API.
 */
package io.cacheaside.spring;
