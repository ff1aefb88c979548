from coherence import Program, case


@case(descriptors=[1, 2])
def two_products(p: Program, descriptors: int) -> None:
    """Two threads each set a bias and multiply, with one descriptor or with one each."""
    made = [p.descriptor() for _ in range(descriptors)]
    for descriptor in (made[0], made[-1]):
        bias, out = p.alloc("pinned", 64), p.alloc("pinned", 1024)
        stream = p.stream("nonblocking")
        with p.thread():
            p.set_bias(descriptor, bias)
            p.matmul(descriptor, out, stream)
            p.sync(stream)
    if descriptors == 2:
        p.control(two_products, descriptors=1)
